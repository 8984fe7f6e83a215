"""`finer backfill`: an archive of notes, tagged by one model version into shards."""
