"""Whether a controller may be sharded, judged by what it watches and writes.

Each replica's `recorder` remembers what its own clients did, and `census` looks at the objects that
they watch. The result is `evidence`, which holds no names of users or objects. `shardwatch advise`
merges the evidence of all replicas, raises `objections`, and for a lone client makes a `proposal`.
"""
