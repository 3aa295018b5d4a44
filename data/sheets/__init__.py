"""Reading and writing users' sheets."""
