"""What an analyst does around a fit. Each step is one module, written once for both methods."""
