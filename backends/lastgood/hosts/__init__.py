"""Running lastgood's operations on another machine, or in another process of this one."""
