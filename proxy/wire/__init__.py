"""JSON and protobuf: bytes to records, and records to frames and lists. No I/O."""
