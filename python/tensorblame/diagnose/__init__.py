"""A trace goes in and a diagnosis comes out: it runs the rules, and chooses each fix."""
