"""Leases: the gate that lets one set lead, and each seat's own copy."""
