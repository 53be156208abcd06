"""`gametrace serve`: OTLP traces, engines' events and model calls in, one chained record out."""
