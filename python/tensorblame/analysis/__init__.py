"""Facts that are derived from a trace, with no judgement on them."""
