"""What every layer uses: errors, settings, files, memory limits and the saved format."""
