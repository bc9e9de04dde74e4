"""Who is recording, and the report when a recording ends."""
