"""Who is recording, in this process and in its children, and the report when a recording ends."""
