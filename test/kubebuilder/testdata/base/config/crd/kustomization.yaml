resources:
- bases/apps.fixture.example.com_widgets.yaml
