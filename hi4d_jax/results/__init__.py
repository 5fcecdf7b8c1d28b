"""The stored formats: schemas, migrations, readers, and atomic staging of output."""
