"""What to try next, and which result is the champion."""
