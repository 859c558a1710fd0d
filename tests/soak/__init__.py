"""`make soak`: random writes and reference informers, through two replicas, under seeded faults.

truth.py      what happened, by the API server's own watch
writers.py    the random writes
interests.py  what each informer asks for, and what it should then see
informer.py   a client that holds each list and event against the truth
member.py     one process of a controller under automatic sharding
team.py       its replicas, and the checks that they never write in one range
hosts.py      where they run: in the Pods of a Deployment, or under names of their own
faults.py     what goes wrong, and when
growth.py     memory, tasks and sockets
rig.py        the cluster, the replicas and the tally

No verdict depends on speed. A slow machine checks fewer events, and each of them as strictly.
"""
