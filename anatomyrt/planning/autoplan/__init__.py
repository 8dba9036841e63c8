"""From contours and objectives to a step-and-shoot or VMAT plan."""
