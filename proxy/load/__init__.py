"""`shardwatch load`: the same load on a cluster, directly and through the proxy."""
