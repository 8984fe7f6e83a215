"""The secure sum of Bonawitz et al. 2017 (https://eprint.iacr.org/2017/281), for an active server.

`site.SiteSum` and `aggregator.AggregatorSum` take a message and give a message. They know no transport and no
clock, and one thread at a time may use each.
"""
