"""What the agent keeps in SQLite, beside the ledger."""
