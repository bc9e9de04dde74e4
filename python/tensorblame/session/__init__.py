"""Who is recording (ownership), and the report when a recording ends (conclude)."""
