# From SOC_VERSION, a chip's name in any letter case, to _ascendc_chip and _ascendc_core.
if(NOT DEFINED SOC_VERSION)
  message(FATAL_ERROR "SOC_VERSION is not set.")
endif()
string(TOLOWER "${SOC_VERSION}" _ascendc_chip)

if(_ascendc_chip MATCHES "^ascend910b(1|2|2c|3|4|4-1)$")
  set(_ascendc_core dav-c220-vec)
elseif(_ascendc_chip MATCHES "^ascend910_93(62|72|81|82|91|92)$")
  set(_ascendc_core dav-c220-vec)
elseif(_ascendc_chip MATCHES "^ascend950pr_95(0z|7[9bcd]|8[9ab]|99)$")
  set(_ascendc_core dav-c310-vec)
elseif(_ascendc_chip MATCHES "^ascend950dt_95(0[xy]|[78][1-8]|9[1256]|a[12])$")
  set(_ascendc_core dav-c310-vec)
elseif(_ascendc_chip MATCHES "^ascend310p[1357]$")
  set(_ascendc_core dav-m200)
elseif(_ascendc_chip MATCHES "^ascend910(a|b|proa|prob|premiuma)$")
  # The first generation. So `ascend910b` is accepted, but does not mean A2.
  set(_ascendc_core dav-c100)
else()
  message(FATAL_ERROR "SOC_VERSION names no known chip: '${SOC_VERSION}'")
endif()

string(REPLACE "-" "_" _ascendc_chip "${_ascendc_chip}")
