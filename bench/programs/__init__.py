"""Programs that run in a process of their own, so that their CPU is counted apart."""
