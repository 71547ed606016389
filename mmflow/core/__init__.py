"""What every layer uses: errors, settings, files, hashes and named code."""
