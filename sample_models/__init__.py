"""Small demo models and the scripts that rebuild them, installed as auditor.sample_models."""
