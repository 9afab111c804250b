method: diverse
