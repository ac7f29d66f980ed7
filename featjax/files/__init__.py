"""Reading users' files, and writing featjax's own safely."""
