/* The parts of the CUDA driver API and of NVRTC that qref calls, declared for cffi. */
typedef void *handle;
typedef unsigned long long address;

int cuInit(unsigned flags);
int cuGetErrorString(int status, const char **text);
int cuDriverGetVersion(int *version);
int cuDeviceGetName(char *name, int length, int device);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuDevicePrimaryCtxRetain(handle *context, int device);
int cuCtxGetCurrent(handle *context);
int cuCtxSetCurrent(handle context);
int cuCtxGetDevice(int *device);
int cuCtxSynchronize(void);
int cuStreamSynchronize(address stream);
int cuStreamIsCapturing(address stream, int *status);

typedef struct {
  int allocation_type, handle_types, location_type, location_id;
  char unused[72];
} pool_properties;

int cuMemAlloc_v2(address *memory, size_t bytes);
int cuMemFree_v2(address memory);
int cuMemPoolCreate(handle *pool, const pool_properties *properties);
int cuMemPoolSetAttribute(handle pool, int attribute, void *value);
int cuMemAllocFromPoolAsync(address *memory, size_t bytes, handle pool, address stream);
int cuMemFreeAsync(address memory, address stream);
int cuMemcpyHtoD_v2(address target, address source, size_t bytes);
int cuMemcpyDtoH_v2(address target, address source, size_t bytes);
int cuPointerGetAttribute(void *value, int attribute, address memory);
int cuTensorMapEncodeTiled(void *map, int type, unsigned rank, address memory, const address *shape,
                           const address *pitches, const unsigned *box, const unsigned *steps,
                           int interleave, int swizzle, int promotion, int fill);

typedef struct {
  int id, padding, value;
  char unused[60];
} launch_attribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  address stream;
  launch_attribute *attributes;
  unsigned attribute_count;
} launch_config;

int cuModuleLoadData(handle *module, const char *image);
int cuModuleEnumerateFunctions(handle *functions, unsigned count, handle module);
int cuFuncLoad(handle function);
int cuFuncGetAttribute(int *value, int attribute, handle function);
int cuFuncGetParamInfo(handle function, size_t index, size_t *offset, size_t *size);
int cuFuncSetAttribute(handle function, int attribute, int value);
int cuLaunchKernelEx(const launch_config *config, handle function, void **parameters, void **extra);

int nvrtcVersion(int *major, int *minor);
int nvrtcCreateProgram(handle *program, const char *source, const char *name, int header_count,
                       const char **headers, const char **header_names);
int nvrtcAddNameExpression(handle program, const char *expression);
int nvrtcCompileProgram(handle program, int option_count, const char **options);
int nvrtcGetProgramLogSize(handle program, size_t *bytes);
int nvrtcGetProgramLog(handle program, char *log);
int nvrtcGetPTXSize(handle program, size_t *bytes);
int nvrtcGetPTX(handle program, char *ptx);
int nvrtcGetCUBINSize(handle program, size_t *bytes);
int nvrtcGetCUBIN(handle program, char *cubin);
int nvrtcDestroyProgram(handle *program);
