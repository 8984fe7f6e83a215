"""What a node keeps in its folder: examples.sqlite, journal.sqlite and privacy.sqlite.

They are three files so that a restore can keep a newer ledger and journal over older notes. No transaction
spans them, so the order of writes is what makes a crash, or a command run beside the learner, safe:

- A private round writes its charge to the ledger two steps before the update leaves.
- An import writes to the ledger before it commits, so no note is stored ahead of what it owes.
- An update is written to the journal first, and only then checked against the examples' withdrawals. So
  `forget` either stops the update or names its model.
- A review generator is likewise written first, then checked against withdrawals and the current key.
- `forget` withdraws the notes, records their keys and paid texts in the ledger, drops generators from the
  journal, audits, and erases the notes last. Until then it can be repeated.
- A backup copies the examples, the journal and then the ledger, which so has a charge for every update.
- A restore marks the folder before it replaces any file, and nothing opens a marked folder.

A new store that holds note text must join forget, backup, restore, key rotation and the privacy report.
"""
