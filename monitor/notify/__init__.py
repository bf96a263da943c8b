"""What on-call is told, and how it gets there."""
