meteor:  # needs the meteor extra, and Java
  name: meteor
