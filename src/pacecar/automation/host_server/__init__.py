"""The process that answers a client on its host, one for each SSH login. `client/hosts/` and `store/hosts/` call it."""
