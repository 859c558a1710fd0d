"""What a replica reports about itself: its status, its metrics and its health."""
