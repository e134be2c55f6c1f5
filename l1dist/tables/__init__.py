"""A finished result as people read it: tables and exports."""
