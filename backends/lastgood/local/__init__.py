"""The databases in lastgood's own home: catalogue, restore journal and audit log."""
