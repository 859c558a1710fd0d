"""Whether a controller may be sharded, judged by what it watches and writes.

Each replica's `recorder` remembers what its own clients did, and `census` looks at their objects
and Services. The result is `evidence`, which holds no names of users or objects. `advise` and
`status` merge the evidence of all replicas, and raise `objections`.
"""
