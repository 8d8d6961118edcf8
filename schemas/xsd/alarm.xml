<?xml version="1.0" encoding="UTF-8"?>
<Alarm id="1045">
  <source site="london" element="ne-9" part="/shelf=2/fan=1"/>
  <raised>2026-03-01T09:50:00Z</raised>
  <severity>MAJOR</severity>
  <cause>temperatureUnacceptable</cause>
  <category>environmental</category>
  <trend>moreSevere</trend>
  <threshold measure="celsius" limit="45" observed="47.5"/>
  <correlated>1042</correlated>
  <repair>Replace the fan tray.</repair>
  <text>The cabinet is at 47.5 °C, and a fan has stopped.</text>
</Alarm>
