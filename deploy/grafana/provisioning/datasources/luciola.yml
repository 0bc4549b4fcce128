# Grafana fills in LUCIOLA_URL and LUCIOLA_TOKEN from its environment. A server with no tokens ignores the header.
apiVersion: 1
datasources:
  - name: Luciola
    uid: luciola
    type: prometheus
    access: proxy
    url: $LUCIOLA_URL
    jsonData:
      httpMethod: POST
      httpHeaderName1: Authorization
      timeInterval: 30s
      timeout: 120
    secureJsonData:
      httpHeaderValue1: Bearer $LUCIOLA_TOKEN
