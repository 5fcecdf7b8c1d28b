"""Writers that convert results and avatars to the formats of other tools."""
