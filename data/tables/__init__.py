"""Sample sheets and count tables as people and programs save them, and the tables that isopyro writes."""
