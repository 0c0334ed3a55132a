"""An audit's stages. Each does one job's work, and returns the commit that stores it."""
