"""Steps, flows and the one runner. Imports nothing else of ours."""
