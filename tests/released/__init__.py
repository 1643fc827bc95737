"""What releases have promised: their stored state, and their names. Nothing here may be changed, only added to."""
