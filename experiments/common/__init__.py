"""What every part uses: errors, safe writes, signals, printing and provenance."""
