// A Windows program that compiles HLSL with the arguments that wgpu gives DXC and FXC.
//
// `compile DXC.dll FXC.dll ENTRY_POINT` reads lines of a profile and a file's name. It prints the name of each
// file that is refused on standard output, and the reason on standard error.
#define COBJMACROS
#include <d3dcompiler.h>
#include <stdio.h>
#include <wchar.h>

// MinGW has no header for DXC. These are the starts of its interfaces.
#define UNKNOWN_METHODS void *query_interface, *add_ref; ULONG (*release)(void *)
typedef struct {
    UNKNOWN_METHODS;
    HRESULT (*status)(void *, HRESULT *);
    void *result;
    HRESULT (*errors)(void *, ID3DBlob **);
} const *DxcResult;
typedef struct {
    const void *text;
    SIZE_T size;
    UINT encoding;
} DxcBuffer;
typedef struct {
    UNKNOWN_METHODS;
    HRESULT (*compile)(void *, DxcBuffer *, const wchar_t **, UINT, void *includes, const GUID *, DxcResult **);
} const *DxcCompiler;

static const GUID COMPILER_CLASS = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
static const GUID COMPILER = {0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
static const GUID RESULT = {0x58346cda, 0xdde7, 0x4497, {0x94, 0x61, 0x6f, 0x87, 0xaf, 0x5e, 0x06, 0x59}};

static void require(int holds, const char *what) {
    if (!holds) fprintf(stderr, "%s failed\n", what), exit(1);
}

static void *find(const char *library, const char *function) {
    HMODULE module = LoadLibraryA(library);
    require(module != NULL, library);
    void *address = GetProcAddress(module, function);
    require(address != NULL, function);
    return address;
}

static HRESULT with_dxc(DxcCompiler *dxc, DxcBuffer *source, char *entry_point, char *profile, ID3DBlob **errors) {
    wchar_t wide_entry_point[64], wide_profile[16];
    mbstowcs(wide_entry_point, entry_point, 64);
    mbstowcs(wide_profile, profile, 16);
    const wchar_t *arguments[] = {
        L"-E", wide_entry_point, L"-T", wide_profile, L"-HV", L"2018", L"-no-warnings", L"-Ges", L"-enable-16bit-types",
    };
    int lacks_f16 = strcmp(profile, "cs_6_2") < 0;
    DxcResult *result;
    HRESULT status = (*dxc)->compile(dxc, source, arguments, ARRAYSIZE(arguments) - lacks_f16, NULL, &RESULT, &result);
    require(SUCCEEDED(status), "DXC");
    (*result)->status(result, &status);
    (*result)->errors(result, errors);
    (*result)->release(result);
    return status;
}

int main(int count, char **arguments) {
    require(count == 4, "reading the arguments");
    HRESULT (*create)(const GUID *, const GUID *, DxcCompiler **) = find(arguments[1], "DxcCreateInstance");
    pD3DCompile fxc = find(arguments[2], "D3DCompile");
    DxcCompiler *dxc;
    require(SUCCEEDED(create(&COMPILER_CLASS, &COMPILER, &dxc)), "DxcCreateInstance");

    static char text[1 << 22];
    char profile[16], name[256];
    while (scanf("%15s %255s", profile, name) == 2) {
        FILE *file = fopen(name, "rb");
        require(file != NULL, name);
        DxcBuffer source = {text, fread(text, 1, sizeof text, file), CP_UTF8};
        require(feof(file) && !fclose(file), name);
        ID3DBlob *code = NULL, *errors = NULL;
        HRESULT status = strcmp(profile, "cs_5_1")
            ? with_dxc(dxc, &source, arguments[3], profile, &errors)
            : fxc(text, source.size, name, NULL, NULL, arguments[3], profile, D3DCOMPILE_ENABLE_STRICTNESS, 0, &code, &errors);
        if (FAILED(status)) {
            printf("%s\n", name);
            require(errors != NULL, name);
            fprintf(stderr, "%s: %.*s\n", name, (int)ID3D10Blob_GetBufferSize(errors), (char *)ID3D10Blob_GetBufferPointer(errors));
        }
        if (code) ID3D10Blob_Release(code);
        if (errors) ID3D10Blob_Release(errors);
    }
    return 0;
}
