"""Starts batches on a pool's `host`, over SSH. `store/hosts/` reads them afterwards."""
