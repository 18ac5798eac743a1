"""Why a case fails, and which failures share a cause."""
