"""The shardwatch proxy. Private: its interface is the command line and HTTP."""
