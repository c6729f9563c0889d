"""What patching shows: where a behaviour is, and whether a circuit does it."""
