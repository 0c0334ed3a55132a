"""What every layer shares: records, declarations, config, settings and errors."""
