"""Builds the dashboards. To write them: python -m grafana.source"""
