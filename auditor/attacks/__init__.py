"""Planting known backdoors, and measuring a trigger by replay."""
