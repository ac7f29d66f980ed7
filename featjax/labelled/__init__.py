"""Arrays that know what they hold: the type, one decision of kind, and one matching of names."""
