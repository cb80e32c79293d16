"""`describe` and `diagnose`: whether a real model's initialization is right."""
