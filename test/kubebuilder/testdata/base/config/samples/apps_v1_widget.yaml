apiVersion: apps.fixture.example.com/v1
kind: Widget
metadata:
  name: sample
spec:
  colour: red
