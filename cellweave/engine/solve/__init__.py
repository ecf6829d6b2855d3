"""From scores to links: message passing, assignment, and forced and forbidden links."""
